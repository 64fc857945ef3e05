"""The keywords of LightGBM and XGBoost, with all their aliases: those honoured, restricted and refused."""

from pexreduce.learners.boosting.keywords import Vocabulary

_POISSON = "Rates need the Poisson objective, and its loss chooses the rounds."
_MISSING = "NaN marks a missing value, also for the starting model. To treat values otherwise, recode them first."
_TREES = "Only trees with constant leaves can add to the starting model's offset."

LIGHTGBM = Vocabulary(
    "px.LightGBM",
    """
    n_estimators num_iterations num_iteration n_iter num_tree num_trees num_round num_rounds nrounds
    n_estimators num_boost_round max_iter
    early_stopping_rounds early_stopping_round n_iter_no_change
    random_state seed random_seed
    monotone_constraints mc monotone_constraint monotonic_cst
    monotone_constraints_method monotone_constraining_method mc_method
    monotone_penalty monotone_splits_penalty ms_penalty mc_penalty
    interaction_constraints
    objective objective_type app application loss
    metric metrics metric_types
    boosting boosting_type boost
    tree_learner tree tree_type tree_learner_type
    linear_tree linear_trees
    learning_rate shrinkage_rate eta
    poisson_max_delta_step
    max_delta_step max_tree_output max_leaf_output
    num_leaves num_leaf max_leaves max_leaf max_leaf_nodes
    max_depth
    min_data_in_leaf min_data_per_leaf min_data min_child_samples min_samples_leaf
    min_sum_hessian_in_leaf min_sum_hessian_per_leaf min_sum_hessian min_hessian min_child_weight
    min_gain_to_split min_split_gain
    lambda_l1 reg_alpha l1_regularization
    lambda_l2 reg_lambda lambda l2_regularization
    path_smooth
    cegb_tradeoff
    cegb_penalty_split
    data_sample_strategy
    top_rate
    other_rate
    bagging_fraction sub_row subsample bagging
    bagging_freq subsample_freq
    bagging_seed bagging_fraction_seed
    feature_fraction sub_feature colsample_bytree
    feature_fraction_bynode sub_feature_bynode colsample_bynode
    feature_fraction_seed
    extra_trees extra_tree
    extra_seed
    drop_rate rate_drop
    max_drop
    skip_drop
    xgboost_dart_mode
    uniform_drop
    drop_seed
    min_data_per_group
    max_cat_threshold
    cat_l2
    cat_smooth
    max_cat_to_onehot
    max_bin max_bins
    min_data_in_bin
    bin_construct_sample_cnt subsample_for_bin
    data_random_seed data_seed
    is_enable_sparse is_sparse enable_sparse sparse
    enable_bundle is_enable_bundle bundle
    feature_pre_filter
    force_col_wise
    force_row_wise
    histogram_pool_size hist_pool_size
    deterministic
    num_threads num_thread nthread nthreads n_jobs
    device_type device
    gpu_platform_id
    gpu_device_id
    gpu_use_dp
    verbosity verbose
    """,
    {
        "objective": (("poisson",), _POISSON),
        "metric": (("poisson", ""), _POISSON),
        "boosting": (("gbdt", "gbrt", "dart", "goss"), "A random forest cannot take an offset."),
        "linear_tree": ((False,), _TREES),
        "use_missing": ((True,), _MISSING),
        "zero_as_missing": ((False,), _MISSING),
        "tree_learner": ((), "It is 'serial' for a pandas frame and 'data' for a Dask frame."),
        "monotone_constraints_method": (("basic",), "The other methods cannot sample features at each node."),
    },
    """
    alpha auc_mu_weights bagging_by_query boost_from_average categorical_feature cat_column cat_feature
    categorical_column categorical_features cegb_penalty_feature_coupled cegb_penalty_feature_lazy config config_file
    convert_model convert_model_file convert_model_language data train train_data data_filename train_data_file
    early_stopping_min_delta eval_at map_at ndcg_at map_eval_at ndcg_eval_at fair_c feature_contri fc fp feature_contrib
    feature_penalty first_metric_only forcedbins_filename forcedsplits_filename fs forced_splits forced_splits_file
    forced_splits_filename gpu_device_id_list group_column group query group_id query_id query_column header has_header
    ignore_column blacklist ignore_feature input_model model_in model_input is_provide_training_metric train_metric
    training_metric is_training_metric is_unbalance unbalance unbalanced_sets label_column label label_gain
    lambdarank_norm lambdarank_position_bias_regularization lambdarank_truncation_level linear_lambda local_listen_port
    port local_port machine_list_filename mlist machine_list machine_list_file machines nodes workers max_bin_by_feature
    metric_freq output_freq multi_error_top_k neg_bagging_fraction neg_bagging neg_sub_row neg_subsample num_class
    num_classes num_gpu num_grad_quant_bins num_iteration_predict num_machines num_machine objective_seed output_model
    model_out model_output output_result name_pred pred_name predict_name predict_result prediction_name
    prediction_result parser_config_file pos_bagging_fraction pos_bagging pos_sub_row pos_subsample pre_partition
    is_pre_partition precise_float_parser pred_early_stop pred_early_stop_freq pred_early_stop_margin predict_contrib
    contrib is_predict_contrib predict_disable_shape_check predict_leaf_index leaf_index is_predict_leaf_index
    predict_raw_score raw_score predict_rawscore is_predict_raw_score quant_train_renew_leaf refit_decay_rate reg_sqrt
    save_binary is_save_binary is_save_binary_file saved_feature_importance_type scale_pos_weight sigmoid snapshot_freq
    save_period start_iteration_predict stochastic_rounding task task_type time_out top_k topk tweedie_variance_power
    two_round two_round_loading use_two_round_loading use_quantized_grad valid test test_data valid_data test_data_file
    valid_data_file valid_filenames weight_column weight class_weight importance_type callbacks
    """,
)

XGBOOST = Vocabulary(
    "px.XGBoost",
    """
    n_estimators num_boost_round num_round nrounds
    early_stopping_rounds
    random_state seed
    seed_per_iteration
    monotone_constraints
    interaction_constraints
    learning_rate eta
    max_delta_step
    max_depth
    max_leaves
    grow_policy
    min_child_weight
    gamma min_split_loss
    reg_alpha alpha
    reg_lambda lambda
    subsample
    sampling_method
    colsample_bytree
    colsample_bylevel
    colsample_bynode
    num_parallel_tree
    tree_method
    max_bin
    max_cat_to_onehot
    max_cat_threshold
    max_cached_hist_node
    nthread n_jobs
    device
    verbosity
    """,
    {
        "objective": (("count:poisson",), _POISSON),
        "eval_metric": (("poisson-nloglik",), _POISSON),
        "booster": (("gbtree",), _TREES),
        "base_score": ((), "The starting model sets the level."),
        "missing": ((float("nan"),), _MISSING),
        "enable_categorical": ((True,), "Categories are split by their levels."),
        "validate_parameters": ((True,), "Keywords are always checked."),
    },
    """
    aft_loss_distribution aft_loss_distribution_scale callbacks disable_default_eval_metric extmem_single_page
    fail_on_invalid_gpu_id feature_selector feature_types feature_weights huber_slope importance_type
    lambdarank_bias_norm lambdarank_normalization lambdarank_num_pair_per_sample lambdarank_pair_method
    lambdarank_score_normalization lambdarank_unbiased multi_strategy ndcg_exp_gain normalize_type num_class one_drop
    process_type quantile_alpha rate_drop refresh_leaf sample_type scale_pos_weight skip_drop top_k
    tweedie_variance_power updater use_rmm
    """,
)
